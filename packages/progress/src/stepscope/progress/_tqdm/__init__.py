"""`tqdm` and `trange`: a subclass of tqdm's own, which keeps its count, rate and format."""
