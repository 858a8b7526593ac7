# Publishes a tag such as v0.1.0. CONTRIBUTING.md lists the variables and secrets that it needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

concurrency: release

defaults:
  run:
    shell: bash

env:
  IMAGE: ${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH }}/secret-reconciler
  CHARTS: ${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH }}/charts

jobs:
  wheel:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    outputs:
      version: ${{ steps.check.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the tag and the variables
        id: check
        run: |
          version=$(python3 -c 'import reconciler; print(reconciler.__version__)')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag must be v$version, as in reconciler/__init__.py."
            exit 1
          fi
          if [[ "$IMAGE" == /* || "$IMAGE" == *//* ]]; then
            echo "::error::Set the repository variables REGISTRY and REGISTRY_PATH."
            exit 1
          fi
          echo "version=$version" >> "$GITHUB_OUTPUT"
      - name: Test
        run: make test
      - name: Build the wheel and the source archive
        run: .venv/bin/python -m build --no-isolation
      - uses: actions/upload-artifact@v4
        with:
          name: python
          path: dist

  publish:
    needs: wheel
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write # For the release.
      packages: write
      id-token: write # cosign signs as this workflow, with no key.
    env:
      VERSION: ${{ needs.wheel.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: python
          path: dist
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - uses: sigstore/cosign-installer@v3
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3 # helm and cosign use this login too.
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USERNAME || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - name: Build and push the image
        id: image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          build-args: COMMIT=${{ github.sha }}
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ env.VERSION }}
          sbom: true
          provenance: mode=max
          push: true
      - name: Sign the image, and save its SBOM
        env:
          DIGEST: ${{ steps.image.outputs.digest }}
        run: |
          cosign sign --yes --recursive "$IMAGE@$DIGEST"
          docker buildx imagetools inspect "$IMAGE@$DIGEST" --format '{{ json .SBOM }}' > dist/image-sbom.json
      - name: Package the chart
        env:
          DIGEST: ${{ steps.image.outputs.digest }}
        run: |
          sed -i -e "s|^  repository: .*|  repository: $IMAGE|" -e "s|^  digest: \"\"|  digest: $DIGEST|" \
            config/chart/values.yaml
          helm package config/chart --destination chart
      - name: Push and sign the chart
        run: |
          helm push "chart/secret-reconciler-$VERSION.tgz" "oci://$CHARTS" 2>&1 | tee pushed.txt
          cosign sign --yes "$CHARTS/secret-reconciler@$(sed -n 's/^Digest: //p' pushed.txt)"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* chart/*
