# Answers the lines of $requests; the Go package's comment gives their form. It has one thread, which never
# waits long for a pipe, so that it always notices when nobody follows the job. All three scripts must be
# valid in Windows PowerShell 5.1.

function Encode([string]$text) { [Convert]::ToBase64String([Text.Encoding]::UTF8.GetBytes($text)) }
function Decode([string]$field) { [Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($field)) }

$agent = @{ LostAfter = 60000; Number = 0; Reply = '' }

function On-hello {
	$architecture = $env:PROCESSOR_ARCHITEW6432 # which a 32-bit process has on a 64-bit machine
	if (-not $architecture) { $architecture = $env:PROCESSOR_ARCHITECTURE }
	Encode $env:OS
	Encode $architecture
	Encode $PSVersionTable.PSVersion.ToString()
	Encode $env:ComSpec
}

function On-clear {
	try { Stop-Tree } finally { Remove-Root }
}

# Returns the reply, or nothing for a line that is torn or overtaken.
function Get-Reply([string]$line) {
	$parts = $line.Split([char[]]' ', 3)
	$number = 0
	if ($parts.Length -ne 3 -or $parts[1] -cne [string]$parts[2].Length -or -not [int]::TryParse($parts[0], [ref]$number)) { return }
	if ($number -gt $agent.Number) {
		$words = $parts[2].Split([char[]]' ')
		$fields = [string[]]::new($words.Length - 1)
		[Array]::Copy($words, 1, $fields, 0, $fields.Length)
		try {
			$body = (@('ok') + @(& ('On-' + $words[0]) $fields)) -join ' '
		} catch {
			$body = 'failed ' + (Encode $_.Exception.GetBaseException().Message)
		}
		$agent.Number = $number
		$agent.Reply = "`n" + $number + ' ' + $body.Length + ' ' + $body + "`n"
	}
	if ($number -eq $agent.Number) { $agent.Reply }
}

# Each pipe takes a thread of the pool. The console's own asynchronous methods may block.
[void][Threading.ThreadPool]::SetMinThreads(8, 8)
$replies = [IO.StreamWriter]::new([Console]::OpenStandardOutput(), [Text.Encoding]::ASCII, 65536)
$replies.AutoFlush = $true
$read = [Delegate]::CreateDelegate([Func[string]], $requests, [IO.TextReader].GetMethod('ReadLine', [Type]::EmptyTypes))
$write = [Delegate]::CreateDelegate([Action[object]], $replies, [IO.TextWriter].GetMethod('Write', [Type[]]@([object])))
$silence = [Diagnostics.Stopwatch]::StartNew()

# Tends the job until the task is done, and returns false if that takes too long.
function Complete-Task([Threading.Tasks.Task]$task) {
	$task.Start()
	while (-not $task.IsCompleted) {
		if ($silence.ElapsedMilliseconds -gt $agent.LostAfter) { return $false }
		Step-Job 100 $task
	}
	-not $task.IsFaulted
}

try {
	while ($true) {
		$reading = [Threading.Tasks.Task[string]]::new($read)
		if (-not (Complete-Task $reading) -or $null -eq $reading.Result) { break }
		$reply = Get-Reply $reading.Result
		if (-not $reply) { continue }
		$silence.Restart()
		if (-not (Complete-Task ([Threading.Tasks.Task]::new($write, [object]$reply)))) { break }
	}
} finally {
	On-clear
}
