"""The kinds of contract in .importlinter that import-linter does not have itself."""

import sys

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


def package_of(module: str) -> str:
    parts = module.split(".")
    return ".".join(parts[: 2 if parts[0] == "stepscope" else 1])


class BoundaryContract(Contract):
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

    def render_broken_contract(self, check: ContractCheck) -> None:
        for offence in check.metadata["offences"]:
            output.print_error(offence, bold=False)


class PrivacyContract(BoundaryContract):
    def forbids(self, importer: str, imported: str) -> bool:
        return imported.startswith("stepscope.") and "._" in imported


class StandardLibraryContract(BoundaryContract):
    package = fields.StringField()

    def forbids(self, importer: str, imported: str) -> bool:
        return package_of(importer) == str(self.package) and imported not in sys.stdlib_module_names
