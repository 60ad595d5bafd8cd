# %% exercise-1
lifetimes = {
    "image": (0, 1),
    "stem": (1, 4),
    "wide": (2, 3),
    "narrow": (3, 4),
    "sum": (4, 5),
    "pooled": (5, 6),
    "scores": (6, 6),
}

# %% exercise-2
peak = (3, 40 + 60 + 20)

# %% exercise-3
offsets = {
    "stem": 0,
    "narrow": 40,
    "wide": 60,
    "image": 40,
    "sum": 60,
    "pooled": 0,
    "scores": 10,
}
