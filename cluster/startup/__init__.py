"""Starting a private Ray, or joining a cluster."""
