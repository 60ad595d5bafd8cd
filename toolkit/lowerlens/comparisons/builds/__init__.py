"""Any number of builds side by side: their size, RAM, work, time and outputs, and those that no other beats."""
