# Built by "make deb", from the repository's root.
name: bootseed
version: ${VERSION}
version_schema: none
arch: ${GOARCH}
platform: linux
section: admin
maintainer: bootseed maintainers
description: |
  secret bootstrap data for stock cloud-init on EC2
  Serves cloud-init a loopback EC2 metadata endpoint that merges IMDS with
  user-data kept in AWS Secrets Manager or SSM Parameter Store.
depends: [systemd]
recommends: [cloud-init, ca-certificates]
umask: 0o022
contents:
  - {src: "bin/linux-${GOARCH}/bootseed", dst: /usr/bin/bootseed, expand: true}
  - {src: systemd/bootseed.service, dst: /usr/lib/systemd/system/bootseed.service}
  - {src: systemd/bootseed.socket, dst: /usr/lib/systemd/system/bootseed.socket}
  # Not a conffile: left behind by "dpkg -r", it would point cloud-init at nothing.
  - {src: packaging/99_bootseed.cfg, dst: /etc/cloud/cloud.cfg.d/99_bootseed.cfg}
  - {dst: /etc/bootseed, type: dir, file_info: {mode: 0o755}}
  # Shipped, so that a full disk cannot stop systemd from creating it.
  - {dst: /var/lib/bootseed, type: dir, file_info: {mode: 0o700}}
  - {src: README.md, dst: /usr/share/doc/bootseed/README.md}
  - {src: docs/*, dst: /usr/share/doc/bootseed/docs/}
scripts:
  postinstall: packaging/postinst.sh
  preremove: packaging/prerm.sh
  postremove: packaging/postrm.sh
