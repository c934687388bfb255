"""The program that Stepscope runs in: who it is, and how to stay out of its way."""
