# Starts the job, and tends its process and its pipes.

$job = @{ Process = $null; Object = $null; Code = $null; Outlets = @(); Stdin = $null; Feeding = $null; Deaf = $false }

# The job blocks once so many bytes of a stream wait to be taken.
$mostSpooled = 4MB

# A job object holds a process and all its descendants, even those whose parents have ended.
function On-contain {
	$job.Kernel = Add-Type -PassThru -Namespace Jobd -Name Kernel -MemberDefinition '
		[DllImport("kernel32.dll")] public static extern IntPtr CreateJobObjectW(IntPtr attributes, IntPtr name);
		[DllImport("kernel32.dll")] public static extern bool AssignProcessToJobObject(IntPtr job, IntPtr process);
		[DllImport("kernel32.dll")] public static extern bool TerminateJobObject(IntPtr job, int code);
		[DllImport("kernel32.dll")] public static extern bool QueryInformationJobObject(IntPtr job, int kind, [Out] int[] info, int size, IntPtr written);'
	$object = $job.Kernel::CreateJobObjectW([IntPtr]::Zero, [IntPtr]::Zero)
	if ($object -eq [IntPtr]::Zero) { throw 'CreateJobObject failed' }
	$job.Object = $object
}

function Stop-Tree {
	if (-not $job.Process) { return }
	if (-not $job.Kernel::TerminateJobObject($job.Object, 137)) { throw 'TerminateJobObject failed' }
	$accounting = [int[]]::new(12) # JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, in which 10 is ActiveProcesses
	for ($i = 0; $i -lt 500; $i++) {
		if (-not $job.Kernel::QueryInformationJobObject($job.Object, 1, $accounting, 48, [IntPtr]::Zero) -or $accounting[10] -eq 0) { break }
		[Threading.Thread]::Sleep(10)
	}
}

function On-stop { Stop-Tree }

# Takes a program, a working directory, and variables with their values. Returns a verdict and a path.
function On-find($fields) {
	$program = Decode $fields[0]
	$info = $job.Info = [Diagnostics.ProcessStartInfo]::new()
	$info.WorkingDirectory = [IO.Path]::GetFullPath((Decode $fields[1]))
	for ($i = 2; $i -lt $fields.Length; $i += 2) { $info.EnvironmentVariables[[string](Decode $fields[$i])] = [string](Decode $fields[$i + 1]) }
	if (-not [IO.Directory]::Exists($info.WorkingDirectory)) { return (Encode 'workdir'), '' }
	$verdict, $places = 'missing', @('.')
	if ($program.IndexOfAny([char[]]'\/:') -lt 0) {
		$verdict, $places = 'unlisted', ([string]$info.EnvironmentVariables['PATH']).Split([char[]]@([IO.Path]::PathSeparator))
	}
	$endings = '.com', '.exe', '.bat', '.cmd', ''
	if ($program -match '\.(com|exe|bat|cmd)$') { $endings = @('') }
	foreach ($place in $places) {
		if (-not $place) { continue }
		foreach ($ending in $endings) {
			try { $path = [IO.Path]::GetFullPath([IO.Path]::Combine($info.WorkingDirectory, $place.Trim([char]'"'), $program + $ending)) } catch { continue }
			if ([IO.File]::Exists($path)) { return (Encode 'found'), (Encode $path) }
			if ($verdict -eq 'missing' -and [IO.Directory]::Exists($path)) { $verdict = 'directory' }
		}
	}
	(Encode $verdict), ''
}

# Takes a path, its arguments, whether to merge the streams and whether there is input.
# Returns nothing, or the number and the text of the error that kept it from starting.
function On-start($fields) {
	$info = $job.Info
	$info.FileName = Decode $fields[0]
	$info.Arguments = Decode $fields[1]
	$info.UseShellExecute = $false
	$info.RedirectStandardInput = $info.RedirectStandardOutput = $info.RedirectStandardError = $true
	# .NET Framework would begin the job's input with a byte-order mark.
	if ([Console]::InputEncoding.GetPreamble().Length) { [Console]::InputEncoding = [Text.UTF8Encoding]::new($false) }
	try { $process = [Diagnostics.Process]::Start($info) } catch {
		$cause = $_.Exception.GetBaseException()
		if ($cause -isnot [ComponentModel.Win32Exception]) { throw }
		return (Encode $cause.NativeErrorCode), (Encode $cause.Message)
	}
	if (-not $job.Kernel::AssignProcessToJobObject($job.Object, $process.Handle) -and -not $process.WaitForExit(1000)) {
		$process.Kill()
		throw 'it could not be put in a job object, and was killed'
	}
	$job.Process = $process
	$job.Outlets = foreach ($reader in $process.StandardOutput, $process.StandardError) {
		$outlet = @{ Pipe = $reader.BaseStream; Buffer = [byte[]]::new(65536); Spool = [IO.MemoryStream]::new(); Taken = 0 }
		$outlet.Into = $outlet.Spool
		$outlet.Reading = $outlet.Pipe.ReadAsync($outlet.Buffer, 0, 65536)
		$outlet
	}
	if ((Decode $fields[2]) -eq 'true') { $job.Outlets[1].Into = $job.Outlets[0].Spool }
	$job.Stdin = $process.StandardInput.BaseStream
	# .NET Framework would hold short writes back.
	if ($job.Stdin -is [IO.FileStream]) { $job.Stdin = [IO.FileStream]::new($job.Stdin.SafeFileHandle, [IO.FileAccess]::Write, 1) }
	if ((Decode $fields[3]) -ne 'true') { $job.Stdin.Dispose() }
}

# Takes input, whose end is an empty piece.
function On-feed($fields) {
	$data = [Convert]::FromBase64String($fields[0])
	try {
		if ($data.Length) { $job.Feeding = $job.Stdin.WriteAsync($data, 0, $data.Length) } else { $job.Stdin.Dispose() }
	} catch { $job.Deaf = $true }
}

function Read-Outlet($outlet) {
	$count = $outlet.Reading.GetAwaiter().GetResult()
	$outlet.Into.Write($outlet.Buffer, 0, $count)
	$outlet.Reading = $null
	if ($count) { $outlet.Reading = $outlet.Pipe.ReadAsync($outlet.Buffer, 0, 65536) }
}

function Complete-Job {
	Stop-Tree
	# A process that escaped may hold a pipe open. What the job left in it takes only a few reads.
	foreach ($outlet in $job.Outlets) {
		for ($i = 0; $i -lt 32 -and $outlet.Reading -and $outlet.Reading.Wait(5000); $i++) { Read-Outlet $outlet }
		$outlet.Reading = $null
	}
	$job.Code = $job.Process.ExitCode
}

# Waits so many milliseconds, or until there is output or the other task is done.
function Step-Job([int]$limit, $other) {
	$running = $job.Process -and $null -eq $job.Code
	$open = @(foreach ($outlet in $job.Outlets) { if ($outlet.Reading -and $outlet.Into.Length -lt $mostSpooled) { $outlet } })
	$tasks = @(foreach ($outlet in $open) { $outlet.Reading }; if ($other) { $other })
	if ($tasks.Length) {
		[void][Threading.Tasks.Task]::WaitAny([Threading.Tasks.Task[]]$tasks, $limit)
	} elseif ($running) {
		[void]$job.Process.WaitForExit($limit)
	} else {
		[Threading.Thread]::Sleep($limit)
	}
	foreach ($outlet in $open) { if ($outlet.Reading.IsCompleted) { Read-Outlet $outlet } }
	if ($running -and $job.Process.HasExited) { Complete-Job }
}

function Get-Unread($outlet) { $outlet.Spool.Length - $outlet.Taken }

# Takes how long to wait, how much to give, and whether each stream is wanted. Returns the exit code if
# there is one, whether all output is now given, the state of the input, and a piece of each stream.
function On-poll($fields) {
	$limit, $most = [int](Decode $fields[0]), [long](Decode $fields[1])
	$wanted = ((Decode $fields[2]) -eq 'true'), ((Decode $fields[3]) -eq 'true')
	$out, $err = $job.Outlets
	$clock = [Diagnostics.Stopwatch]::StartNew()
	while ($null -eq $job.Code -and $clock.ElapsedMilliseconds -lt $limit) {
		if (($wanted[0] -and (Get-Unread $out)) -or ($wanted[1] -and (Get-Unread $err))) { break }
		Step-Job ([Math]::Min(50, $limit)) $null
	}
	if ($null -eq $job.Code -and $job.Process.HasExited) { Complete-Job }
	$pieces = '', ''
	foreach ($i in 0, 1) {
		if (-not $wanted[$i]) { continue }
		$outlet = $job.Outlets[$i]
		$count = [int][Math]::Min($most, [long](Get-Unread $outlet))
		$pieces[$i] = [Convert]::ToBase64String($outlet.Spool.GetBuffer(), $outlet.Taken, $count)
		$outlet.Taken += $count
		if (-not (Get-Unread $outlet)) { $outlet.Spool.SetLength(0); $outlet.Taken = 0 }
	}
	$state = 'ready'
	if ($job.Feeding -and -not $job.Feeding.IsCompleted) { $state = 'busy' } elseif ($job.Deaf -or $job.Feeding.IsFaulted) { $state = 'deaf' }
	Encode $job.Code
	Encode ($null -ne $job.Code -and -not (Get-Unread $out) -and -not (Get-Unread $err))
	Encode $state
	$pieces
}
