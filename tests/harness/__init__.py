"""What the black-box and Kubernetes tests are built from. CONTRIBUTING.md has an example."""
