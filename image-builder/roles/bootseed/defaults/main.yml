---
# The package from "make packages": a path on the machine that runs Ansible, or
# a URL that the image can reach. By default, the one in this repository's dist/.
bootseed_package: "{{ role_path }}/../../../dist/{{ bootseed_file_name }}"
bootseed_version: "0.1.0"

# The package's SHA-256. If empty, it is looked up in bootseed_checksums: a path
# or URL of a file as sha256sum writes it. A URL needs one of the two.
bootseed_sha256: ""
bootseed_checksums: ""

# The keys of /etc/bootseed/config.yaml. If empty, that file is left alone.
bootseed_config: {}

# A PEM file on the machine that runs Ansible, to install and set as ca_bundle.
bootseed_ca_bundle: ""
