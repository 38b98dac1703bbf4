# Reads Cargo.lock, and then lines of `DEPTH|LICENCE|NAME vVERSION` from cargo tree. Writes CycloneDX.

function quoted(text) {
  return "\"" text "\""
}

function appended(list, item, separator) {
  return list == "" ? item : list separator item
}

function component(crate, type,    text) {
  text = "{\"type\": " quoted(type) ", \"name\": " quoted(names[crate]) ", \"version\": " quoted(versions[crate])
  text = text ", \"bom-ref\": " quoted(crate) ", \"purl\": " quoted(crate)
  if (licences[crate] != "") text = text ", \"licenses\": [{\"expression\": " quoted(licences[crate]) "}]"
  # The workspace's own crates have none.
  if (crate in checksums) text = text ", \"hashes\": [{\"alg\": \"SHA-256\", \"content\": " quoted(checksums[crate]) "}]"
  return text "}"
}

function package_url(name, version) {
  gsub(/\+/, "%2B", version)
  return "pkg:cargo/" name "@" version
}

FNR == NR {
  split($0, quotes, "\"")
  if ($1 == "name") name = quotes[2]
  if ($1 == "version") version = quotes[2]
  if ($1 == "checksum") checksums[package_url(name, version)] = quotes[2]
  next
}

{
  split($0, fields, "|")
  split(fields[3], words, " ")
  depth = fields[1] + 0
  crate = package_url(words[1], substr(words[2], 2))
  if (!(crate in names)) {
    crates[count++] = crate
    names[crate] = words[1]
    versions[crate] = substr(words[2], 2)
    # Older crates write MIT/Apache-2.0, which is no SPDX expression.
    gsub(/ *\/ */, " OR ", fields[2])
    licences[crate] = fields[2]
  }
  path[depth] = crate
  if (depth > 0 && !seen[path[depth - 1], crate]++) {
    needs[path[depth - 1]] = appended(needs[path[depth - 1]], quoted(crate), ", ")
  }
}

END {
  for (i = 0; i < count; i++) {
    if (i > 0) components = appended(components, "  " component(crates[i], "library"), ",\n")
    edges = appended(edges, "  {\"ref\": " quoted(crates[i]) ", \"dependsOn\": [" needs[crates[i]] "]}", ",\n")
  }
  print "{\"bomFormat\": \"CycloneDX\", \"specVersion\": \"1.5\", \"version\": 1,"
  print " \"metadata\": {\"component\": " component(crates[0], "application") "},"
  print " \"components\": [\n" components "\n ],"
  print " \"dependencies\": [\n" edges "\n ]}"
}
