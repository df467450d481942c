"""MRML nodes to and from library values. No Qt."""
