"""Finding each signature's link while Sphinx reads, and showing it when Sphinx writes HTML."""

from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.environment import BuildEnvironment
from sphinx.errors import ConfigError
from sphinx.locale import _
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata

from stepscope.docs._extension import metadata
from stepscope.docs._git import GitError, origin
from stepscope.docs._lookup import find_member
from stepscope.docs._wrapper_rules import peeler_of
from stepscope.docs.source_links._definitions import Definitions
from stepscope.docs.source_links._repository import Repository, link_template

logger = logging.getLogger(__name__)

_KEY = "stepscope_source"


def setup(app: Sphinx) -> ExtensionMetadata:
    """Load this part alone."""
    app.setup_extension("stepscope.docs._wrapper_rules")
    app.add_config_value("stepscope_repository", None, "env", (str, bool, type(None)))
    app.connect("config-inited", _connect)
    return metadata()


def _connect(app: Sphinx, config: Config) -> None:
    links = _Links(_repository(app), Definitions(peeler_of(app)))
    app.connect("env-get-outdated", links.outdated)
    app.connect("object-description-transform", links.find)
    if links.repository:
        app.connect("doctree-resolved", _show)


def _repository(app: Sphinx) -> Repository | None:
    setting, folder = app.config.stepscope_repository, Path(app.confdir)
    asked = isinstance(setting, str)
    if setting is False or (not asked and "sphinx.ext.linkcode" in app.extensions):
        return None
    try:
        template = _template(setting) if asked else link_template(origin(folder) or "")
        return Repository(folder, template) if template else None
    except GitError as error:
        report = logger.warning if asked else logger.info
        report(f"no links to the repository: {error}", type="stepscope", subtype="source")
        return None


def _template(setting: str) -> str:
    template = setting if "{path}" in setting else link_template(setting)
    try:
        if template and template.format(commit="", path="path", first=1, last=2):
            return template
    except (LookupError, ValueError):
        pass
    raise ConfigError(
        f"stepscope_repository is {setting!r}. Give the address of a GitHub or GitLab repository, "
        'or a form like "https://example.org/src/{commit}/{path}#L{first}-L{last}".'
    )


class _Links:
    def __init__(self, repository: Repository | None, definitions: Definitions) -> None:
        self.repository = repository
        self._definitions = definitions
        self._stamp = f"{repository.template} {repository.commit}" if repository else ""

    def outdated(self, app: Sphinx, env: BuildEnvironment, *_: object) -> list[str]:
        """The pages of Python objects that were read at another commit."""
        stamps = {name: facts.get(_KEY, self._stamp) for name, facts in env.metadata.items()}
        return [name for name in env.found_docs if stamps.get(name, self._stamp) != self._stamp]

    def find(self, app: Sphinx, domain: str, kind: str, content: nodes.Element) -> None:
        if domain != "py":
            return
        app.env.metadata[app.env.docname][_KEY] = self._stamp
        signature = content.parent[0]
        if self.repository and isinstance(signature, nodes.Element):
            member = find_member(signature.get("module"), signature.get("fullname", ""))
            if place := self._definitions.locate(*member):
                signature[_KEY] = self.repository.link(*place)


def _show(app: Sphinx, doctree: nodes.document, docname: str) -> None:
    if app.builder.format != "html":
        return
    label = "[repository]" if "sphinx.ext.viewcode" in app.extensions else str(_("[source]"))
    for signature in doctree.findall(addnodes.desc_signature):
        if link := signature.attributes.pop(_KEY, None):
            text = nodes.inline("", label, classes=["viewcode-link"])
            signature.append(nodes.reference("", "", text, internal=False, refuri=link))
