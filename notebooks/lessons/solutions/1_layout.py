# %% exercise-1
offsets, end = [], start
for size in sizes:
    offsets.append(-(-end // alignment) * alignment)
    end = offsets[-1] + size


# %% exercise-2
def padding(alignment):
    regions = (
        ll.pte.extract_delegate_segments(program, alignment).after.layout().regions
    )
    return regions.query("category == 'padding'")["size_bytes"].sum()


best_alignment = max(
    2**power for power in range(4, 15) if padding(2**power) <= budget_bytes
)

# %% exercise-3
smaller = ll.pte.deduplicate(
    ll.pte.extract_delegate_segments(bloated, 16).after
).after
