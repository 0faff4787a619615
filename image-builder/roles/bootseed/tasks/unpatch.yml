---
# image-builder patches cloud-init so that CAPA's boothook can work. Without
# the patches, a stub that somehow reaches cloud-init fails loudly.
- name: Find cloud-init's files
  ansible.builtin.shell: >-
    for file in /usr/lib/python*/*-packages/cloudinit/features.py /etc/cloud/cloud.cfg.d/90_dpkg.cfg;
    do if [ -f "$file" ]; then echo "$file"; fi; done
  changed_when: false
  register: bootseed_found

- name: Remove the added files
  ansible.builtin.file:
    path: "{{ item[0] | dirname }}/{{ item[1] }}"
    state: absent
  loop: "{{ bootseed_found.stdout_lines | select('search', 'py$') | product(['feature_overrides.py', 'sources/DataSourceEc2Kubernetes.py']) | list }}"

- name: Make user-data errors fatal again
  ansible.builtin.replace:
    path: "{{ item }}"
    regexp: '(?s)^# BEGIN [^\n]*image-builder.*?^# END [^\n]*\n'
    replace: ""
  loop: "{{ bootseed_found.stdout_lines | select('search', 'py$') | list }}"

# Our drop-in overrides this list, but cloud-init must still work if bootseed is removed.
- name: Name the stock datasource in place of Ec2Kubernetes
  ansible.builtin.replace:
    path: "{{ item }}"
    regexp: '\bEc2Kubernetes\b'
    replace: Ec2
  loop: "{{ bootseed_found.stdout_lines | select('search', 'cfg$') | list }}"
