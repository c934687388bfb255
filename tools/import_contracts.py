"""The kinds of contract in .importlinter that import-linter does not have itself."""

import ast
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


def package_of(module: str) -> str:
    parts = module.split(".")
    return ".".join(parts[: 2 if parts[0] == "stepscope" else 1])


class OffenceContract(Contract):
    """Reports a list of offences, one on each line."""

    def render_broken_contract(self, check: ContractCheck) -> None:
        for offence in check.metadata["offences"]:
            output.print_error(offence, bold=False)


class BoundaryContract(OffenceContract):
    """Judges each import that leaves its own package."""

    def forbids(self, importer: str, imported: str) -> bool:
        raise NotImplementedError

    def check(self, graph: ImportGraph, verbose: bool, **kwargs: object) -> ContractCheck:
        offences = [
            f"{importer} -> {imported} (l.{details['line_number']})"
            for importer in sorted(graph.modules)
            for imported in sorted(graph.find_modules_directly_imported_by(importer))
            if package_of(importer) != package_of(imported) and self.forbids(importer, imported)
            for details in graph.get_import_details(importer=importer, imported=imported)
        ]
        return ContractCheck(kept=not offences, metadata={"offences": offences})


class PrivacyContract(BoundaryContract):
    def forbids(self, importer: str, imported: str) -> bool:
        return imported.startswith("stepscope.") and "._" in imported


class StandardLibraryContract(BoundaryContract):
    package = fields.StringField()

    def forbids(self, importer: str, imported: str) -> bool:
        return package_of(importer) == str(self.package) and imported not in sys.stdlib_module_names


def is_within(module: str, packages: Iterable[str]) -> bool:
    return any(module == each or module.startswith(each + ".") for each in packages)


def names_used_by(module: str) -> set[str]:
    """The names and dotted names in its source, with imports by name spelt out."""
    path = Path(*module.split("."))
    candidates = (
        Path(top, form) for top in sys.path for form in (f"{path}.py", path / "__init__.py")
    )
    tree = ast.parse(next(each for each in candidates if each.is_file()).read_bytes())
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute):
            names.add(ast.unparse(node))
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{each.name}" for each in node.names}
    return names


class ConfinedContract(OffenceContract):
    """Restricts what some modules import. Imports are not the only way in, so it bans names too."""

    modules = fields.ListField(subfield=fields.StringField())
    exempt = fields.ListField(subfield=fields.StringField(), required=False, default=[])
    allowed_imports = fields.ListField(subfield=fields.StringField())
    allows_standard_library = fields.BooleanField(required=False, default=False)
    forbidden_names = fields.ListField(subfield=fields.StringField())

    def check(self, graph: ImportGraph, verbose: bool, **kwargs: object) -> ContractCheck:
        options: Any = self
        allowed = [*options.allowed_imports]
        allowed += sys.stdlib_module_names if options.allows_standard_library else []
        offences = []
        for module in sorted(graph.modules):
            if is_within(module, options.modules) and not is_within(module, options.exempt):
                imported = graph.find_modules_directly_imported_by(module)
                offences += [
                    f"{module} -> {each}" for each in imported if not is_within(each, allowed)
                ]
                used = names_used_by(module)
                offences += [
                    f"{module} uses {each}" for each in options.forbidden_names if each in used
                ]
        return ContractCheck(kept=not offences, metadata={"offences": sorted(offences)})
