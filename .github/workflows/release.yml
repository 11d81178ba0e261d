name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency: release-${{ github.ref }}

jobs:
  release:
    runs-on: ubuntu-24.04
    # Debian, because only there do the arm64 image's libraries get security updates.
    container: rust:1.95-bookworm
    defaults:
      run:
        shell: bash
    timeout-minutes: 150
    permissions:
      contents: read
      packages: write
      # For keyless signing.
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install tools
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends python3-venv gcc-aarch64-linux-gnu libc6-dev-arm64-cross
          rustup target add aarch64-unknown-linux-gnu
          # The checkout belongs to the runner's user, and not the container's.
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: make dist ARCHES="amd64 arm64" TAG="$GITHUB_REF_NAME" SOURCE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Log in
        run: '"$(deploy/release/tools)/crane" auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"'
        env:
          TOKEN: ${{ github.token }}
      - run: make publish REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" SIGNING_KEY=keyless
