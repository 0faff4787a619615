# Read by build.sh, from the repository's root.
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
# No dependencies, since their names differ between distributions: doctor checks the image.
umask: 0o022
contents:
  - {src: "bin/linux-${GOARCH}/bootseed", dst: /usr/bin/bootseed, expand: true, file_info: {mode: 0o755}}
  - {src: systemd/bootseed.service, dst: /usr/lib/systemd/system/bootseed.service, file_info: &plain {mode: 0o644}}
  - {src: systemd/bootseed.socket, dst: /usr/lib/systemd/system/bootseed.socket, file_info: *plain}
  # Always enabled, since the drop-in leaves cloud-init no other datasource.
  - {src: ../bootseed.socket, dst: /usr/lib/systemd/system/cloud-init-local.service.wants/bootseed.socket, type: symlink}
  - {src: ../bootseed.service, dst: /usr/lib/systemd/system/cloud-init-local.service.wants/bootseed.service, type: symlink}
  # For unfinished deletions, should cloud-init have been turned off since.
  - {src: ../bootseed.service, dst: /usr/lib/systemd/system/multi-user.target.wants/bootseed.service, type: symlink}
  - {dst: /usr/lib/systemd/system/cloud-init-local.service.wants, type: dir, file_info: {mode: 0o755}}
  # Not a config file: left behind by a removal, it would point cloud-init at nothing.
  - {src: packaging/99_bootseed.cfg, dst: /etc/cloud/cloud.cfg.d/99_bootseed.cfg, file_info: *plain}
  - {dst: /etc/bootseed, type: dir, file_info: {mode: 0o755}}
  # Shipped, so that a full disk cannot stop systemd from creating it.
  - {dst: /var/lib/bootseed, type: dir, file_info: {mode: 0o700}}
  - {src: bin/bootseed.8.gz, dst: /usr/share/man/man8/bootseed.8.gz, file_info: *plain}
  - {dst: /usr/share/doc/bootseed, type: dir, file_info: {mode: 0o755}}
  - {dst: /usr/share/doc/bootseed/docs, type: dir, file_info: {mode: 0o755}}
  - {src: README.md, dst: /usr/share/doc/bootseed/README.md, file_info: *plain}
  - {src: docs/*, dst: /usr/share/doc/bootseed/docs/, file_info: *plain}
rpm:
  buildhost: reproducible
  compression: gzip # Amazon Linux 2's rpm knows no zstd
overrides:
  deb:
    scripts: {postinstall: packaging/postinst.sh, postremove: packaging/postrm.sh}
  # Nothing runs on install, so the rpm goes into a root that has no shell yet.
  rpm:
    scripts: {postremove: packaging/postrm.sh}
