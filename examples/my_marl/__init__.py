"""Example plug-ins. They need no registration: install the package, or keep it in your script's directory."""
