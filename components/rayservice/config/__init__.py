"""Reading a config: files, layers, KubeRay manifests, and validation."""
