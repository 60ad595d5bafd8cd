# %% exercise-1
scale = np.abs(weights).max() / 127
quantized = (scale, np.rint(weights / scale).astype(np.int8))

# %% exercise-2
ratio_db = 10 * np.log10(np.sum(weights**2) / np.sum((restored - weights) ** 2))

# %% exercise-3
scales = np.abs(matrix.reshape(2, 2, 4)).max(axis=2) / 7

# %% exercise-4
gains = {}
for name in names:
    others = [other for other in names if other != name]
    gains[name] = output_sqnr(others) - output_sqnr(names)

# %% exercise-5
in_float, left_bytes = [], budget_bytes
for name in sorted(names, key=lambda name: -gains[name] / extra_bytes[name]):
    if extra_bytes[name] <= left_bytes:
        in_float.append(name)
        left_bytes -= extra_bytes[name]
