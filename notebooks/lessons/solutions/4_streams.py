# %% exercise-1
edges = [
    ("load", "left"),
    ("load", "right"),
    ("left", "join"),
    ("right", "join"),
    ("fetch", "scale"),
]
edges += [("scale", "finish"), ("join", "finish")]
edges += [("left", "scale"), ("right", "scale")]  # Reuse: scale writes over a.

# %% exercise-2
placement = {"load": (0, 0), "left": (0, 1), "join": (0, 2), "finish": (0, 3)}
placement |= {"fetch": (1, 0), "right": (1, 1), "scale": (1, 2)}

# %% exercise-3
slices, end = [], 0
for size in sizes:
    slices.append((0, -(-end // alignment) * alignment, size))
    end = slices[-1][1] + size
