name: Self-test in desktop Slicer

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

jobs:
  self-test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Install Slicer
        run: |
          sudo apt-get update
          sudo apt-get install -y xvfb libglu1-mesa libpulse-mainloop-glib0 libnss3 \
            libasound2t64 qt5dxcb-plugin
          mkdir ~/slicer
          curl -fL 'https://download.slicer.org/download?os=linux&stability=release' |
            tar -xz -C ~/slicer --strip-components=1
      - name: Install the packages that Slicer lacks, as the Install button does
        run: |
          ~/slicer/bin/PythonSlicer -c "
          import sys
          sys.path[:0] = ['.', 'AbdoSeg']
          from AbdoSegLib.runtime.requirements import PACKAGES, find_missing_packages
          from AbdoSegScene.installing import install_packages
          install_packages(find_missing_packages(*PACKAGES))"
      - name: Open the panel and run the self-test
        run: |
          xvfb-run -a ~/slicer/Slicer --no-splash --testing \
            --additional-module-paths "$PWD/AbdoSeg" \
            --python-code "import slicer.testing; slicer.testing.runUnitTest(['$PWD/AbdoSeg'], 'AbdoSeg')"
