# %% exercise-1
typical_ns = trace.runs.query("executes and not cold")["duration_ns"].median()

# %% exercise-2
time_by_op = events.groupby("op")["self_ns"].sum()

# %% exercise-3
writer = ll.etdump.Writer()
writer.block("Execute")
writer.log_profile("native_call_add.out", 25, 175)
writer.log_profile("OPERATOR_CALL", 15, 185)
writer.log_profile("Method::execute", 0, 200)
