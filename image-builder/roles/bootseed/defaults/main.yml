---
# The package from "make deb", as a path on the machine that runs Ansible.
bootseed_deb: ""
# Optional: a file to install as /etc/bootseed/config.yaml.
bootseed_config: ""
