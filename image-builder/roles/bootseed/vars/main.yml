---
bootseed_is_deb: "{{ ansible_facts['os_family'] == 'Debian' }}"
bootseed_file_name: >-
  {{ 'bootseed_%s_%s.deb' % (bootseed_version, {'x86_64': 'amd64', 'aarch64': 'arm64'}[ansible_facts['architecture']])
  if bootseed_is_deb | bool else 'bootseed-%s-1.%s.rpm' % (bootseed_version, ansible_facts['architecture']) }}
bootseed_is_url: "{{ bootseed_package is match('https?://') }}"
bootseed_ca_path: /etc/bootseed/ca.pem
bootseed_settings: "{{ bootseed_config | combine({'ca_bundle': bootseed_ca_path} if bootseed_ca_bundle else {}) }}"
