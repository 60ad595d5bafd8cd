"""ETRecords: the graph that a program was exported from, and which of its nodes each instruction stands for."""
