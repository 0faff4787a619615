---
- name: Check the role's input
  ansible.builtin.assert:
    quiet: true
    that:
      - ansible_facts['os_family'] in ['Debian', 'RedHat']
      - ansible_facts['architecture'] in ['x86_64', 'aarch64']
      - bootseed_config is mapping
      - not bootseed_is_url | bool or (bootseed_sha256 ~ bootseed_checksums) | length > 0
    fail_msg: >-
      bootseed needs an amd64 or arm64 image of the Debian or Red Hat family. bootseed_config must be a
      mapping, and a bootseed_package that is a URL needs bootseed_sha256 or bootseed_checksums.

- name: Install the package
  ansible.builtin.import_tasks: install.yml

- name: Install the CA bundle
  ansible.builtin.copy:
    src: "{{ bootseed_ca_bundle }}"
    dest: "{{ bootseed_ca_path }}"
    mode: "0644"
  when: bootseed_ca_bundle | length > 0

# Root-only and out of any diff, since a proxy's URL may hold a password.
- name: Write the settings
  ansible.builtin.copy:
    content: "{{ bootseed_settings | default({}) | to_nice_yaml(indent=2) }}"
    dest: /etc/bootseed/config.yaml
    mode: "0600"
    validate: /usr/bin/bootseed check --as config %s
  diff: false
  when: bootseed_settings | length > 0

- name: Undo image-builder's changes to cloud-init
  ansible.builtin.import_tasks: unpatch.yml

# --root / judges the disk as an image, and makes no call to AWS.
- name: Fail the build if the image would not boot
  ansible.builtin.command: /usr/bin/bootseed doctor --root /
  changed_when: false
  register: bootseed_doctor

- name: Show what doctor found
  ansible.builtin.debug:
    var: bootseed_doctor.stdout_lines
