"""What import-linter's contracts cannot say."""

import graphlib

import pytest


def test_no_files_import_each_other_even_for_types():
    graph = pytest.importorskip("grimp").build_graph("diverse_tf", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    imports["diverse_tf"] = set()  # it only names what it loads on first use
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) == len(imports)
