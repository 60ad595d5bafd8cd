"""The checkers of the lessons' exercises. Each works the problem out, and says what is wrong with an answer."""

from lowerlens.lessons import intensity, layout, memory, profiling, quantization, streams

__all__ = ["intensity", "layout", "memory", "profiling", "quantization", "streams"]
