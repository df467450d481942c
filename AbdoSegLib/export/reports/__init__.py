"""Reports and pictures of a result or a plan."""
