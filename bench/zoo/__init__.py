"""The benchmark's models, with seeded weights. Nothing is downloaded.

A recipe is a function here that writes an ONNX file to the path that it is given, and returns a
feed for it. `bench.cases` names each case's recipe and arguments.
"""
