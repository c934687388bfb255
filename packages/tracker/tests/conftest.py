"""Reading pictures back through the real Graphviz."""

import json
import subprocess
from xml.etree import ElementTree

import pytest


class Drawing:
    """A DOT file as `dot` understands it. A node is known by the first line that it shows."""

    def __init__(self, path):
        layout = json.loads(subprocess.check_output(["dot", "-Tjson", path]), strict=False)
        objects = layout.get("objects", [])
        for each in objects:
            each["lines"] = [op["text"] for op in each.get("_ldraw_", []) if op["op"] == "T"]
            each["title"] = "".join(each["lines"][:1])
        self.nodes = objects[layout["_subgraph_cnt"] :]
        self.frames = objects[: layout["_subgraph_cnt"]]
        for frame in self.frames:
            frame["members"] = {objects[index]["title"] for index in frame.get("nodes", [])}
        self.titles = [node["title"] for node in self.nodes]
        self.edges = {
            (objects[edge["tail"]]["title"], objects[edge["head"]]["title"]): edge
            for edge in layout.get("edges", [])
        }
        self.caption = [op["text"] for op in layout.get("_ldraw_", []) if op["op"] == "T"]
        self.text = "\n".join(line for each in objects for line in each["lines"])

    def __getitem__(self, title):
        [node] = [node for node in self.nodes if node["title"] == title]
        return node


@pytest.fixture
def drawing():
    return Drawing


@pytest.fixture
def svg_lines():
    def read(path):
        return [text.text for text in ElementTree.parse(path).iterfind(".//{*}text")]

    return read
