"""Sites, one YAML file each, and the templates of the scripts that start the ranks."""
