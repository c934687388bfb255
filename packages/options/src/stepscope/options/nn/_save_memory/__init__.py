"""`save_memory`: the chunked loss and chunked MLPs, for a model whose code stays as it is.

The model's own `forward` still runs. Given labels, its head returns `DeferredLogits`, which record
what the model does to them, such as soft-capping and shifting. When they reach `cross_entropy`, the
head, those steps and the loss run a chunk at a time. Any other use computes the logits in full. So
nothing here knows an architecture, and what it does not recognise costs memory, not correctness.
"""
