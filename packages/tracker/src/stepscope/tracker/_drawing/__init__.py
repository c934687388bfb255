"""Drawing: choosing what a picture shows, and having Graphviz lay it out."""
