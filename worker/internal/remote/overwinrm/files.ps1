# Makes, reads and removes the job's files. Times are ticks, in UTC.

$files = @{ Root = $null; Listing = $null }

# A relative path starts from the job's root, or without one from the account's profile.
function Resolve-Field([string]$field) {
	$from = $files.Root
	if (-not $from) { $from = $env:USERPROFILE }
	[IO.Path]::GetFullPath([IO.Path]::Combine($from, (Decode $field)))
}

# Takes a directory, a name for the root in it, how long a silence may last, and two names whose paths it returns.
function On-settle($fields) {
	$files.Root = [IO.Directory]::CreateDirectory([IO.Path]::Combine((Resolve-Field $fields[0]), (Decode $fields[1]))).FullName
	$agent.LostAfter = [long](Decode $fields[2])
	Encode (Resolve-Field $fields[3])
	Encode (Resolve-Field $fields[4])
}

function On-mkdir($fields) {
	$path = Resolve-Field $fields[0]
	if ([IO.Directory]::Exists($path)) { throw 'Windows takes that for the name of another directory' }
	[void][IO.Directory]::CreateDirectory($path)
}

# Takes a path, whether the piece is its first, its time, and the piece.
function On-put($fields) {
	$path = Resolve-Field $fields[0]
	$mode = [IO.FileMode]::Append
	if ((Decode $fields[1]) -eq 'true') { $mode = [IO.FileMode]::CreateNew }
	$data = [Convert]::FromBase64String($fields[3])
	$file = [IO.File]::Open($path, $mode, [IO.FileAccess]::Write, [IO.FileShare]::Read)
	try { $file.Write($data, 0, $data.Length) } finally { $file.Dispose() }
	[IO.File]::SetLastWriteTimeUtc($path, [DateTime]::new([long](Decode $fields[2]), [DateTimeKind]::Utc))
}

# Takes a path, an offset and a count. It returns less only at the file's end.
function On-get($fields) {
	$file = [IO.File]::Open((Resolve-Field $fields[0]), [IO.FileMode]::Open, [IO.FileAccess]::Read, [IO.FileShare]'ReadWrite, Delete')
	try {
		$file.Position = [long](Decode $fields[1])
		[Convert]::ToBase64String([IO.BinaryReader]::new($file).ReadBytes([int](Decode $fields[2])))
	} finally { $file.Dispose() }
}

function Test-Link($entry) { $entry.Attributes.HasFlag([IO.FileAttributes]::ReparsePoint) }

# Takes a directory, and whether to begin again. Returns its next entries, without links and junctions.
function On-list($fields) {
	if ((Decode $fields[1]) -eq 'true') {
		$files.Listing = [Collections.Queue]::new([IO.DirectoryInfo]::new((Resolve-Field $fields[0])).GetFileSystemInfos())
	}
	for ($count = 0; $count -lt 200 -and $files.Listing.Count) {
		$entry = $files.Listing.Dequeue()
		if (Test-Link $entry) { continue }
		$count++
		Encode $entry.Name
		Encode ($entry -is [IO.DirectoryInfo])
		Encode $entry.LastWriteTimeUtc.Ticks
	}
}

# Unlike Remove-Item, it never follows a link.
function Remove-Entry($entry) {
	if (-not (Test-Link $entry)) {
		if ($entry.Attributes.HasFlag([IO.FileAttributes]::ReadOnly)) { $entry.Attributes = [IO.FileAttributes]::Normal }
		if ($entry -is [IO.DirectoryInfo]) { foreach ($inner in $entry.GetFileSystemInfos()) { Remove-Entry $inner } }
	}
	$entry.Delete()
}

# A virus scanner may hold a file for a moment.
function Remove-Root {
	for ($i = 0; $i -lt 10 -and $files.Root -and [IO.Directory]::Exists($files.Root); $i++) {
		try { Remove-Entry ([IO.DirectoryInfo]::new($files.Root)) } catch { [Threading.Thread]::Sleep(200) }
	}
}
