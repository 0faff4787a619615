---
# image-builder takes one entry file, so this one includes its stock checks.
gossfile:
  goss.yaml: {}
  goss-bootseed.yaml: {}
