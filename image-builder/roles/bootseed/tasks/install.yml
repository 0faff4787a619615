---
# The upload is scratch, so only the package manager reports a change.
- name: Make a scratch directory
  ansible.builtin.tempfile:
    state: directory
    suffix: .bootseed
  changed_when: false
  register: bootseed_scratch

- name: Fetch, verify and install
  vars:
    bootseed_upload: "{{ bootseed_scratch.path }}/bootseed.{{ 'deb' if bootseed_is_deb | bool else 'rpm' }}"
  block:
    - name: Fetch the package and the checksums from their URLs
      ansible.builtin.get_url:
        url: "{{ item.from }}"
        dest: "{{ item.to }}"
        mode: "0600"
      loop: &sources
        - {from: "{{ bootseed_package }}", to: "{{ bootseed_upload }}"}
        - {from: "{{ bootseed_checksums }}", to: "{{ bootseed_scratch.path }}/sums"}
      changed_when: false
      when: item.from is match('https?://')

    - name: Upload the package and the checksums from their paths
      ansible.builtin.copy:
        src: "{{ item.from }}"
        dest: "{{ item.to }}"
        mode: "0600"
      loop: *sources
      changed_when: false
      when: item.from | length > 0 and item.from is not match('https?://')

    - name: Take the package's checksum
      ansible.builtin.stat:
        path: "{{ bootseed_upload }}"
        checksum_algorithm: sha256
      register: bootseed_uploaded

    - name: Read the checksums
      ansible.builtin.slurp:
        src: "{{ bootseed_scratch.path }}/sums"
      register: bootseed_sums
      when: bootseed_checksums | length > 0

    - name: Verify the checksum
      vars:
        bootseed_wanted: "{{ bootseed_sha256 or bootseed_sums.content | b64decode }}"
      ansible.builtin.assert:
        quiet: true
        that: bootseed_uploaded.stat.checksum in bootseed_wanted | lower
        fail_msg: >-
          The package has the SHA-256 {{ bootseed_uploaded.stat.checksum }}, which is not in bootseed_sha256
          or bootseed_checksums. Check that they belong to this package.
      when: (bootseed_sha256 ~ bootseed_checksums) | length > 0

    - name: Install the deb
      ansible.builtin.apt:
        deb: "{{ bootseed_upload }}"
      when: bootseed_is_deb | bool

    # The same on yum and dnf images, and it needs no repository.
    - name: Install the rpm # noqa: command-instead-of-module
      ansible.builtin.command: rpm --upgrade {{ bootseed_upload | quote }}
      environment:
        LC_ALL: C
      register: bootseed_rpm
      changed_when: bootseed_rpm.rc == 0
      failed_when: bootseed_rpm.rc != 0 and ('is already installed' not in bootseed_rpm.stderr or 'newer' in bootseed_rpm.stderr)
      when: not bootseed_is_deb | bool

  always:
    - name: Remove the scratch directory
      ansible.builtin.file:
        path: "{{ bootseed_scratch.path }}"
        state: absent
      changed_when: false
