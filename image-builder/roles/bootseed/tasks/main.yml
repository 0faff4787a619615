---
- name: Check the role's input
  ansible.builtin.assert:
    that:
      - bootseed_deb | length > 0
      - ansible_facts['os_family'] == 'Debian'
    fail_msg: >-
      bootseed needs a Debian or Ubuntu image, and bootseed_deb set to the
      package from "make deb" (in image-builder, through ansible_user_vars).

- name: Upload the package
  ansible.builtin.copy:
    src: "{{ bootseed_deb }}"
    dest: /root/bootseed.deb
    mode: "0600"

- name: Install the package
  ansible.builtin.apt:
    deb: /root/bootseed.deb

- name: Install the settings
  ansible.builtin.copy:
    src: "{{ bootseed_config }}"
    dest: /etc/bootseed/config.yaml
    mode: "0600"
  when: bootseed_config | length > 0

# image-builder patches cloud-init so that CAPA's boothook can work. Without
# the patches, a stub that somehow reaches cloud-init fails loudly.
- name: Remove the upload and image-builder's additions to cloud-init
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop:
    - /root/bootseed.deb
    - /usr/lib/python3/dist-packages/cloudinit/feature_overrides.py
    - /usr/lib/python3/dist-packages/cloudinit/sources/DataSourceEc2Kubernetes.py

- name: Make user-data errors fatal again
  ansible.builtin.replace:
    path: /usr/lib/python3/dist-packages/cloudinit/features.py
    regexp: '(?s)^# BEGIN [^\n]*image-builder.*?^# END [^\n]*\n'
    replace: ""
