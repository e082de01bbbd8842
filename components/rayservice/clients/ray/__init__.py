"""Ray's dashboard, Serve's proxy and the pods' agents."""
