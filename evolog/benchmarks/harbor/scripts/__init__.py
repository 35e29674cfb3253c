"""What runs under an SDK's interpreter, where evolog is not installed and cannot be imported."""
