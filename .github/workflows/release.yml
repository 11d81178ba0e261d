name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency: release-${{ github.ref }}

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
      # For keyless signing.
      id-token: write
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make dist TAG="$GITHUB_REF_NAME" SOURCE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Log in
        run: '"$(deploy/release/tools)/crane" auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"'
        env:
          TOKEN: ${{ github.token }}
      - run: make publish REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" SIGNING_KEY=keyless
