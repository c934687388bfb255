"""Which refs a site has, in what order, and what each installs."""

import re

import pytest

from stepscope.docs._versions._navigation import navigation
from stepscope.docs._versions._refs import Ref, choose_refs, front_page, in_menu_order
from stepscope.docs._versions._requirements import default_install


def refs(*names):
    """Each is newer than the one before. Names without a digit are branches."""
    kinds = ["tags" if any(map(str.isdigit, name)) else "heads" for name in names]
    return [
        Ref(n, f"refs/{k}/{n}", "", date)
        for date, (n, k) in enumerate(zip(names, kinds, strict=True))
    ]


def test_the_menu_sorts_each_packages_versions_as_numbers():
    mixed = refs(
        "v1.9", "core-v1.2", "v1.10", "paper2", "main", "v2.0-rc1", "s3-io/0.1", "core-v1.10"
    )
    assert [ref.name for ref in in_menu_order(mixed)] == [
        *("main", "v2.0-rc1", "v1.10", "v1.9", "core-v1.10", "core-v1.2", "s3-io/0.1", "paper2")
    ]


@pytest.mark.parametrize(
    ("names", "front"),
    [
        (["v1.10", "v1.9.1", "v2.0rc1", "main"], "v1.10"),
        (["v1.0", "core-v3.0"], "v1.0"),
        (["docs-v9.0", "core-v1.2"], "core-v1.2"),
        (["dev", "main", "v1.0a1"], "main"),
    ],
)
def test_the_front_page_is_the_newest_release(names, front):
    assert front_page(refs(*names)).name == front


@pytest.mark.parametrize(
    ("name", "what"),
    [
        ("v1.0", "an old version"),
        ("v2.0rc1", "a pre-release"),
        ("core-v0.1a1", "a pre-release"),
        ("paper2", "which is not a release"),
        ("main", "a development version"),
    ],
)
def test_a_notice_says_why_a_page_is_not_the_newest_release(name, what):
    script = navigation(refs(name, "v1.1"), "/")["versions.js"]
    assert re.findall(r'This page is for [^"]*', script) == [f"This page is for {name}, {what}."]


@pytest.mark.needs("git")
def test_by_default_a_site_has_the_version_tags_and_the_current_branch(project):
    project.write({"file": ""}).commit()
    for command in [
        ("tag", "v1"),
        ("tag", "nightly"),
        ("branch", "other"),
        ("tag", "v0", "HEAD^{tree}"),
    ]:
        project.git(*command)
    assert [ref.name for ref in choose_refs(project.root, (), ())] == ["main", "v1"]


def test_a_monorepo_installs_its_members_and_what_its_docs_need(project):
    project.write(
        {
            "pyproject.toml": "[dependency-groups]\ndocs = ['furo']",
            "packages/core/pyproject.toml": "[project]\noptional-dependencies.doc = []",
            "packages/old/setup.py": "",
            "packages/README.md": "",
            "docs/requirements.txt": "",
        }
    )
    arguments = " ".join(default_install(project.root, project.docs)).replace(
        f"{project.root}/", ""
    )
    assert arguments == (
        "--group pyproject.toml:docs packages/core[doc] packages/old[docs,doc,documentation] "
        "-r docs/requirements.txt"
    )
