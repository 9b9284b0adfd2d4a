# A tag such as v0.1.0 publishes the image and the chart to this repository's packages.
name: Publish

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Package the chart, so that it names the image
        id: package
        shell: bash
        run: |
          version="${GITHUB_REF_NAME#v}"
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          if ! grep -qxF "version: $version" charts/aliquot/Chart.yaml; then
            echo "::error::The tag $GITHUB_REF_NAME is not the version in charts/aliquot/Chart.yaml."
            exit 1
          fi
          sed -i -e '/^# No image is published/d' \
            -e "s|^  repository: aliquot\$|  repository: $image|" charts/aliquot/values.yaml
          helm package charts/aliquot --destination dist
          printf 'image=%s\nversion=%s\n' "$image" "$version" >> "$GITHUB_OUTPUT"

      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}

      - name: Publish the image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          tags: ${{ steps.package.outputs.image }}:${{ steps.package.outputs.version }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
          push: true

      # Helm falls back on Docker's login.
      - name: Publish the chart
        shell: bash
        run: helm push dist/aliquot-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
