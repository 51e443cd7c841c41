# A release needs POSTERN_SIGNING_KEY, the path of an Ed25519 private key in PEM,
# and POSTERN_RELEASE_KEY, its public half in base64. packaging/release sets both.
version: 2
project_name: postern

env: [CGO_ENABLED=0]

before:
  hooks: [packaging/completions]

builds:
  - &build
    id: postern
    main: ./cmd/postern
    binary: postern
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    mod_timestamp: "{{ .CommitTimestamp }}"
    ldflags:
      - -s -w
      - -X {{ .ModulePath }}/internal/version.Version=v{{ .Version }}
      - -X {{ .ModulePath }}/internal/update.Key={{ .Env.POSTERN_RELEASE_KEY }}
  - <<: *build
    id: postern-archive
    main: ./cmd/postern-archive
    binary: postern-archive

archives:
  - id: bundle
    formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      - docs/*
      - src: packaging/generated/*
        dst: completions
        strip_parent: true
  # postern update looks for this name among the signed checksums.
  - id: program
    ids: [postern]
    formats: [binary]
    name_template: "postern_{{ .Version }}_{{ .Os }}_{{ .Arch }}"

checksum:
  name_template: checksums.txt

signs:
  - artifacts: checksum
    cmd: openssl
    args: [pkeyutl, -sign, -rawin, -inkey, "{{ .Env.POSTERN_SIGNING_KEY }}", -in, "${artifact}", -out, "${signature}"]

changelog:
  disable: true

release:
  draft: true
  github:
    owner: postern
    name: postern
