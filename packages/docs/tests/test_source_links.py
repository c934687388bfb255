import shutil

import pytest
from sphinx.errors import ConfigError

from stepscope.docs.source_links._repository import link_template

pytestmark = pytest.mark.needs("git")

SOURCE = '''
    import functools
    from textwrap import dedent

    class Kernel:
        def __init__(self, fn): self.fn = fn

    @Kernel
    @functools.lru_cache(
        maxsize=1,
    )
    def stacked(x):
        """Stacked."""
        return x

    if True:
        def twice(): "The one in force."
    else:
        def twice(): "The other."

    class Block:
        """A block."""

        @property
        def size(self):
            """Its size."""

    square = Kernel(lambda x: x * x)
    square.__doc__ = "Squares."
'''
INDEX = """
    .. automodule:: pkg.ops
       :members:
    .. autofunction:: dedent
    .. py:function:: absent(x)
    .. toctree::

       prose
"""


@pytest.fixture
def repository(project):
    files = {"pkg/__init__.py": "", "pkg/ops.py": SOURCE, "docs/prose.rst": "Prose\n=====\n"}
    project.write(files | {"docs/index.rst": INDEX, ".gitignore": "__pycache__\n"})
    configure(project).commit()
    project.git("remote", "add", "origin", "git@github.com:team/demo.git")
    return project


def configure(project, *extensions, **settings):
    parts = "stepscope.docs.jit", "stepscope.docs.source_links", *extensions
    return project.configure(*parts, stepscope_wrappers={"pkg.ops.Kernel": "fn"}, **settings)


def links(built):
    assert built.warnings == ""
    found = built.page().select("dt a.external:has(.viewcode-link)")
    return {link.parent["id"].removeprefix("pkg.ops."): link["href"] for link in found}


def test_links_give_the_commit_and_the_lines_of_the_repositorys_own_code(repository):
    file = f"https://github.com/team/demo/blob/{repository.git('rev-parse', 'HEAD')}/pkg/ops.py"
    assert links(repository.build(jobs=2)) == {
        "stacked": f"{file}#L7-L13",
        "square": f"{file}#L27-L27",
        "twice": f"{file}#L16-L16",
        "Block": f"{file}#L20-L25",
        "Block.size": f"{file}#L23-L25",
    }
    assert "[source]" not in repository.build("text").text()


def test_a_wrapper_of_another_modules_function_links_to_that_module(repository):
    fast = "from pkg import ops, plain\nfast = ops.Kernel(plain.slow)\n"
    repository.write(
        {"pkg/plain.py": "import os\n\ndef slow(x):\n    'Slow.'\n", "pkg/api.py": fast}
    )
    repository.write({"docs/index.rst": INDEX + "    .. autofunction:: pkg.api.fast\n"})
    commit = configure(repository, "sphinx.ext.viewcode").commit()
    assert links(repository.build())["pkg.api.fast"].endswith(f"/{commit}/pkg/plain.py#L3-L4")


def test_a_new_commit_renews_the_links_and_rereads_only_their_pages(repository):
    repository.build()
    assert repository.build().read == []
    commit = repository.commit()
    built = repository.build()
    assert built.read == ["index"]
    assert commit in links(built)["stacked"]


def test_an_edited_file_is_linked_without_lines_that_could_be_wrong(repository):
    repository.write({"pkg/ops.py": "\n    'Moved down.'" + SOURCE})
    assert links(repository.build())["stacked"].endswith("/pkg/ops.py")


def test_an_installed_copy_with_windows_line_endings_links_to_its_original(repository):
    installed = repository.root / "site-packages"
    shutil.copytree(repository.root / "pkg", installed / "pkg")
    copy = installed / "pkg/ops.py"
    copy.write_bytes(copy.read_bytes().replace(b"\n", b"\r\n"))
    configure(repository, code=f"sys.path.insert(0, {str(installed)!r})")
    commit = repository.git("rev-parse", "HEAD")
    assert links(repository.build())["stacked"].endswith(f"/{commit}/pkg/ops.py#L7-L13")


def test_a_form_serves_any_other_host(repository):
    configure(repository, stepscope_repository="https://example.org/{path}#{first}:{last}")
    assert links(repository.build())["stacked"] == "https://example.org/pkg/ops.py#7:13"


def test_links_can_be_turned_off_and_yield_to_linkcode(repository):
    assert links(configure(repository, stepscope_repository=False).build()) == {}
    configure(repository, "sphinx.ext.linkcode", code="def linkcode_resolve(domain, info): ...")
    assert links(repository.build()) == {}


def test_without_git_only_a_project_that_asked_for_links_is_warned(repository):
    shutil.rmtree(repository.root / ".git")
    assert links(repository.build()) == {}
    configure(repository, stepscope_repository="https://github.com/team/demo")
    assert "no links to the repository" in repository.build().warnings


@pytest.mark.parametrize(
    "setting", ["https://example.org/demo", "https://example.org/{path}/{line}"]
)
def test_an_address_that_gives_no_link_is_refused(repository, setting):
    with pytest.raises(ConfigError, match="stepscope_repository is"):
        configure(repository, stepscope_repository=setting).build()


@pytest.mark.parametrize(
    ("remote", "start"),
    [
        ("https://github.com/a/b/", "https://github.com/a/b/blob/"),
        ("https://ci:token@gitlab.com/a/sub/b.git", "https://gitlab.com/a/sub/b/-/blob/"),
        ("ssh://git@gitlab.example.org:2222/a/b.git", "https://gitlab.example.org/a/b/-/blob/"),
        ("http://gitlab.example.org:8080/a/b", "http://gitlab.example.org:8080/a/b/-/blob/"),
        ("git@github.com:a/gitlab.git", "https://github.com/a/gitlab/blob/"),
    ],
)
def test_any_form_of_remote_gives_a_web_address_without_its_token(remote, start):
    assert link_template(remote).startswith(start)


def test_a_local_remote_gives_no_link():
    assert link_template("/srv/github/demo.git") is None
