"""Views from the scope, and the meshes of a plan."""
