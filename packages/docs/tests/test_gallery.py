import os

import pytest
from sphinx.errors import ConfigError, ExtensionError

NOTE = "This example was not run"


def example(needs, code='print("it", "ran")'):
    return f'"""\nTitle\n=====\n\nIntroduction.\n"""\n# sphinx_gallery_requires = {needs}\n{code}\n'


def gallery(project, examples, pattern="(?i)/PLOT_", **settings):
    project.write({f"examples/{name}.py": text for name, text in examples.items()})
    readme = {f"examples/{os.path.dirname(name)}/README.rst": "All\n===\n" for name in examples}
    project.write(readme | {"docs/index.rst": ".. toctree::\n\n   gallery/index\n"})
    options = {
        "examples_dirs": "../examples",
        "gallery_dirs": "gallery",
        "filename_pattern": pattern,
    }
    options |= {"image_scrapers": (), "reset_modules": ()}
    parts = "stepscope.docs.gallery", "sphinx_gallery.gen_gallery"
    return project.configure(*parts, sphinx_gallery_conf=options, **settings)


def outcome(built, name):
    text = " ".join(built.page(f"gallery/{name}").text.split())
    return "ran" if "it ran" in text else text.partition("It needs ")[2].partition(". ")[0]


def test_an_example_runs_only_where_its_needs_are_met(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    examples = {
        "plot_met": example('["sphinx>=8", "bs4", "absent; python_version < \'3\'"]'),
        "plot_gpu": example('["gpu", "pytest"]  # Why not.', "raise SystemError"),
        "plot_old": example('"sphinx<1"'),
        "deep/plot_a+b": example('["GPU", "no_such_package"]', "import no_such_package"),
        "unselected": example("[]"),
    }
    built = gallery(project, examples).build(jobs=2)
    assert {name: outcome(built, name) for name in examples} == {
        "plot_met": "ran",
        "plot_gpu": "a GPU",
        "plot_old": "sphinx<1",
        "deep/plot_a+b": "a GPU and no_such_package",
        "unselected": "",
    }
    assert "raise SystemError" in built.page("gallery/plot_gpu").text
    assert built.warnings == ""


def test_a_dotted_module_is_looked_for_whole_and_not_imported(project):
    project.write({"vendor/cloud/__init__.py": "1 / 0", "vendor/cloud/store.py": ""})
    examples = {
        "plot_a": example('["vendor.cloud.store"]'),
        "plot_b": example('["sphinx.absent", "vendor.cloud.store.deeper"]'),
    }
    built = gallery(project, examples).build()
    assert outcome(built, "plot_a") == "ran"
    assert outcome(built, "plot_b") == "sphinx.absent and vendor.cloud.store.deeper"


def test_the_note_goes_once_the_driver_lists_a_gpu(project, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    built = gallery(project, {"plot_gpu": example('["gpu"]')}).build()
    assert NOTE in built.page("gallery/plot_gpu").text

    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100 (UUID: GPU-0)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    built = project.build()
    assert outcome(built, "plot_gpu") == "ran"
    assert NOTE not in built.page("gallery/plot_gpu").text


def test_a_project_can_answer_for_needs_of_its_own(project):
    examples = {"plot_a": example('["the <b>data</b>"]'), "plot_b": example('["gpu"]')}
    known = {"the <b>data</b>": False, "gpu": True}
    built = gallery(project, examples, stepscope_gallery_available=known).build()
    assert [outcome(built, name) for name in examples] == ["the <b>data</b>", "ran"]


def test_any_other_failure_still_fails_the_build(project):
    examples = {
        "plot_held": example('["no_such_package"]'),
        "plot_broken": example('["sphinx"]', "1 / 0"),
    }
    with pytest.raises(ExtensionError, match="ZeroDivisionError"):
        gallery(project, examples).build()


@pytest.mark.parametrize("needs", ["gpu", "[3]", '["two words"]', '["gpu",'])
def test_a_malformed_declaration_names_its_file(project, needs):
    with pytest.raises(ConfigError, match=r"plot_bad\.py has sphinx_gallery_requires"):
        gallery(project, {"plot_bad": example(needs)}).build()
