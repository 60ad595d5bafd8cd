"""The view of builds side by side."""
