---
# These run after sysprep and without root, so they see what the AMI will have.
file:
  /usr/bin/bootseed:
    exists: true
    mode: "0755"
  /etc/cloud/cloud.cfg.d/99_bootseed.cfg:
    exists: true
  /var/lib/bootseed:
    exists: true
    filetype: directory
    mode: "0700"
    owner: root
command:
  sudo bootseed doctor --root /:
    exit-status: 0
    timeout: 30000
    stdout:
      - "/^ok +datasource /"
      - "/^ok +patches /"
      - "/^ok +leftovers /"
