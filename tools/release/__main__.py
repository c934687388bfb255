"""The release, step by step. Until its last step it works in a temporary checkout."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import tools.release
from tools.release.api import check_api
from tools.release.commands import ReleaseError, git, run, scratch_checkout
from tools.release.distributions import build
from tools.release.edits import write_changelog, write_versions
from tools.release.members import read_members
from tools.release.plan import Release, make_plan
from tools.release.publish import publish, require_clean

MATRIX = [("test", "--all"), ("run", "lowest"), ("run", "sphinx:test")]
INSTALL_TESTS = ["-m", "pytest", "--full", "-k", "wheels", "tests/test_install.py"]


def say(text: str) -> None:
    print(text, flush=True)


def commit_release(tree: Path, plan: Sequence[Release]) -> str:
    for release in plan:
        write_versions(tree, release)
        write_changelog(tree, release)
    git(tree, "add", "--all")
    tags = "\n".join(release.tag for release in plan)
    git(tree, "commit", "--message", f"Release Stepscope {plan[-1].version}", "--message", tags)
    return git(tree, "rev-parse", "HEAD")


def release_changes(root: Path, dry_run: bool) -> None:
    require_clean(root)
    members = read_members(root)
    plan = make_plan(members)
    if not plan:
        say("No package has changed since its tag.")
        return
    for release in plan:
        say(f"{release.member.name}: {release.member.released or 'new'} -> {release.version}")

    with scratch_checkout(root, "HEAD") as tree:
        say("Checking the API")
        for release in plan:
            check_api(tree, release.member)
        say("Writing versions and changelogs")
        commit = commit_release(tree, plan)
        if dry_run:
            say(git(tree, "show", "--format=", "--diff-filter=AM", "--no-renames", commit))
        say("Running the matrix")
        for arguments in MATRIX:
            run(tree / "tools" / "hatch", *arguments, cwd=tree, show=True)
        say("Building and checking every distribution")
        output = tree.parent / "dist"
        built = {member.name: build(tree, member.name, output / member.name) for member in members}
        say("Installing the wheels")
        variables = {"STEPSCOPE_WHEELS": str(output)}
        run(sys.executable, *INSTALL_TESTS, cwd=tree, variables=variables, show=True)

        tags = " ".join(release.tag for release in plan)
        if dry_run:
            say(f"The dry run passed, and changed nothing. A release would tag {tags}.")
            return
        files = [file for release in plan for file in built[release.member.name]]
        publish(root, commit, plan, files)
    say(f"Committed and tagged {tags}. The files are in dist/. Nothing was pushed or uploaded.")


def main() -> None:
    parser = argparse.ArgumentParser("tools/hatch run release", description=tools.release.__doc__)
    parser.add_argument(
        "--dry-run", action="store_true", help="show the edits, run every check, change nothing"
    )
    dry_run = parser.parse_args().dry_run
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it too cleans up.
    try:
        release_changes(Path(git(Path.cwd(), "rev-parse", "--show-toplevel")), dry_run)
    except (ReleaseError, OSError) as error:
        sys.exit(f"Release stopped. {error}")
    except KeyboardInterrupt:
        sys.exit("Release interrupted.")


if __name__ == "__main__":
    main()
