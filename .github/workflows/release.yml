# Keeps a release pull request open, with the version that the Conventional Commits call for.
# Merging it tags a release, and attaches the package's tarball.
name: Release

on:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  release:
    needs: ci
    runs-on: ubuntu-latest
    permissions:
      contents: write
      issues: write
      pull-requests: write
    steps:
      - uses: googleapis/release-please-action@v4
        id: release
        with:
          config-file: .github/release-config.json
          manifest-file: .github/release-manifest.json
      - if: steps.release.outputs.release_created
        uses: actions/checkout@v5
      - if: steps.release.outputs.release_created
        uses: actions/setup-node@v5
        with:
          node-version: 20
      - if: steps.release.outputs.release_created
        run: gh release upload "$TAG" "$(npm pack --silent)"
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ steps.release.outputs.tag_name }}
