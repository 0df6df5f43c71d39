-- The atomic operations on the store. KEYS[1] is the key prefix, ARGV[1] the operation, and ARGV[2]
-- the latest revision that the caller has seen. The reply is the store's revision and the result.
-- An empty string means null, or, as a job name, the whole fleet.
--
-- meta             hash: schema version, epoch (new after each data loss), revision, rules
-- changes          sorted set: job -> revision at which its control state last changed
-- seen             sorted set: job -> time of its last activity
-- pause, edit      hashes by job: pauses and runtime overrides; they never expire
-- annotation, announcements, slot, outcome, previous      hashes by job: the other control state;
--                                                         `slot` holds the pending command
-- checked          hash by job: the last deployment that started with its expected allocation
-- status, gauges, snapshot, cu                            hashes by job: what its agent reports
-- state:JOB        hash: revision, core, and one field per chunk of the metric history
-- history:JOB      list of events, newest first
-- outbox           list of events not yet published to the events topic
-- failures         set of the jobs whose changes have failed since the last successful change
-- workers          hash by process: its last heartbeat
-- lease:NAME       the token of the lease holder, with a TTL

local FLEET = ''
local MAX_HISTORY_LENGTH, MAX_OUTBOX_LENGTH, EXPIRY_BATCH_SIZE = 500, 10000, 200
local REPORT_HASHES = {'status', 'gauges', 'snapshot', 'cu'}
local EXPIRING_CONTROL_HASHES = {'annotation', 'announcements', 'outcome', 'previous', 'checked'}
local operations = {}

-- redis.call on a key under the prefix.
local function call(command, key, ...)
  return redis.call(command, KEYS[1] .. ':' .. key, ...)
end

local function get_timestamp()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

local function get_field(hash, field)
  return call('HGET', hash, field) or ''
end

local function set_field(hash, field, value)
  if value == '' then call('HDEL', hash, field) else call('HSET', hash, field, value) end
end

local function get_control_revision(job)
  return tonumber(call('ZSCORE', 'changes', job) or 0)
end

local function get_store_revision()
  return tonumber(get_field('meta', 'revision')) or 0
end

-- Each epoch's revisions start at the time in milliseconds, so they increase across data losses.
local function advance_store_revision(min_revision)
  set_field('meta', 'revision', math.max(min_revision, math.floor(get_timestamp() * 1000)))
end

local function record_activity(job)
  call('ZADD', 'seen', get_timestamp(), job)
end

local function increment_control_revision(job)
  call('ZADD', 'changes', call('HINCRBY', 'meta', 'revision', 1), job)
  if job ~= FLEET then record_activity(job) end
end

local function append_event(job, event)
  if event == '' then return end
  call('LPUSH', 'history:' .. job, event)
  call('LTRIM', 'history:' .. job, 0, MAX_HISTORY_LENGTH - 1)
  call('RPUSH', 'outbox', event)
  call('LTRIM', 'outbox', -MAX_OUTBOX_LENGTH, -1)
end

local function pause_fleet(pause, event)
  set_field('pause', FLEET, pause)
  append_event(FLEET, event)
  increment_control_revision(FLEET)
end

local function is_paused(job)
  return get_field('pause', job) ~= '' or get_field('pause', FLEET) ~= ''
end

local function get_fleet_cu()
  local total = 0
  for _, cu in ipairs(call('HVALS', 'cu')) do total = total + cu end
  return total
end

local function holds_lease(name, token)
  return call('GET', 'lease:' .. name) == token
end

-- The store as a whole

function operations.poll_changes(since_revision, include_cu)
  local changed_jobs = {}
  if since_revision ~= '' then
    changed_jobs = call('ZRANGEBYSCORE', 'changes', '(' .. since_revision, '+inf')
  end
  return {
    redis.call('TIME'), get_field('meta', 'version'), get_field('meta', 'epoch'),
    changed_jobs, get_field('pause', FLEET), include_cu == '' and '' or tostring(get_fleet_cu()),
  }
end

-- A caller that has detected a data loss passes `pause`. Each loss pauses the fleet once.
function operations.initialize_store(version, epoch, pause, event)
  call('HSETNX', 'meta', 'version', version)
  if call('HSETNX', 'meta', 'epoch', epoch) == 1 then
    advance_store_revision(get_store_revision())
  end
  if pause ~= '' and call('HSETNX', 'meta', 'after_loss', 1) == 1 then
    pause_fleet(pause, event)
  end
  return get_field('meta', 'epoch')
end

function operations.delete_expired_jobs(cutoff_time)
  local jobs = call('ZRANGEBYSCORE', 'seen', '-inf', cutoff_time, 'LIMIT', 0, EXPIRY_BATCH_SIZE)
  for _, job in ipairs(jobs) do
    operations.delete_job_status(job)
    for _, hash in ipairs(EXPIRING_CONTROL_HASHES) do call('HDEL', hash, job) end
    call('UNLINK', 'state:' .. job)
    call('UNLINK', 'history:' .. job)
    call('ZREM', 'changes', job)
    call('ZREM', 'seen', job)
    call('SREM', 'failures', job)
  end
  return #jobs
end

function operations.acquire_lease(name, token, ttl_ms)
  return call('SET', 'lease:' .. name, token, 'NX', 'PX', ttl_ms) and 1 or 0
end

function operations.renew_lease(name, token, ttl_ms)
  return holds_lease(name, token) and call('PEXPIRE', 'lease:' .. name, ttl_ms) or 0
end

-- Control state

function operations.read_control_states(hashes, jobs)
  local rows = {}
  hashes = cjson.decode(hashes)
  for index, job in ipairs(cjson.decode(jobs)) do
    rows[index] = {get_control_revision(job)}
    for column, hash in ipairs(hashes) do rows[index][column + 1] = get_field(hash, job) end
  end
  return rows
end

function operations.compare_and_set(hash, job, expected_value, new_value, event)
  if get_field(hash, job) ~= expected_value then return 0 end
  set_field(hash, job, new_value)
  append_event(job, event)
  increment_control_revision(job)
  if hash == 'pause' and job == FLEET then call('DEL', 'failures') end
  return 1
end

-- Job state and status, written by agents

-- The varargs are field-value pairs. Returns the new revision, or 0 on a revision conflict.
function operations.save_state(job, expected_revision, ...)
  local key, fields = 'state:' .. job, {...}
  if (tonumber(get_field(key, 'revision')) or 0) ~= tonumber(expected_revision) then return 0 end
  for index = 1, #fields, 2 do set_field(key, fields[index], fields[index + 1]) end
  record_activity(job)
  return call('HINCRBY', key, 'revision', 1)
end

function operations.write_reports(...)
  local values = {...}
  for index = 1, #values, 7 do
    local job, status, gauges, snapshot, event, revision, cu = unpack(values, index, index + 6)
    set_field('status', job, status)
    set_field('gauges', job, gauges)
    if snapshot ~= '' then set_field('snapshot', job, snapshot) end
    append_event(job, event)
    record_activity(job)
    -- A claim that the agent has not polled yet may have reserved more CU.
    if tonumber(revision) == get_control_revision(job) then set_field('cu', job, cu) end
  end
end

function operations.delete_job_status(job)
  for _, hash in ipairs(REPORT_HASHES) do call('HDEL', hash, job) end
end

-- Commands, from claim to outcome

local function is_already_claimed(job, command_id)
  local id_field = '"id":"' .. command_id .. '"'
  local records = get_field('slot', job) .. get_field('outcome', job)
  return string.find(records, id_field, 1, true) ~= nil
end

local function count_pending_commands(job_prefix)
  local count = 0
  for _, job in ipairs(call('HKEYS', 'slot')) do
    if string.sub(job, 1, #job_prefix) == job_prefix then count = count + 1 end
  end
  return count
end

local function find_claim_rejection(job, conditions, reserved_cu)
  if get_field('meta', 'epoch') ~= conditions.epoch then return 'state_lost' end
  if get_field('slot', job) ~= '' then return 'pending' end
  if not conditions.ignores_pause and is_paused(job) then return 'paused' end
  if get_control_revision(job) ~= conditions.control_revision then return 'outdated' end
  if call('HLEN', 'slot') >= conditions.max_fleet_changes then return 'fleet_busy' end
  if conditions.max_cluster_changes ~= cjson.null
      and count_pending_commands(conditions.cluster .. '/') >= conditions.max_cluster_changes then
    return 'cluster_busy'
  end
  if conditions.max_fleet_cu ~= cjson.null and conditions.target_cu > conditions.current_cu
      and get_fleet_cu() - reserved_cu + conditions.target_cu > conditions.max_fleet_cu + 1e-6 then
    return 'fleet_budget'
  end
end

-- The varargs, if any, are those of `save_state` after `job`. Returns 1, or the cause of the
-- rejection. Idempotent by `command_id`, so that a caller whose reply was lost can retry.
function operations.claim_command(
    job, command_id, conditions, pending_command, event, override, override_event, ...)
  if is_already_claimed(job, command_id) then return 1 end
  conditions = cjson.decode(conditions)
  local reserved_cu = tonumber(get_field('cu', job)) or 0
  local rejection = find_claim_rejection(job, conditions, reserved_cu)
  if rejection then return rejection end
  if select('#', ...) > 0 and operations.save_state(job, ...) == 0 then return 'conflict' end
  set_field('slot', job, pending_command)
  set_field('cu', job, math.max(reserved_cu, conditions.target_cu, conditions.current_cu))
  append_event(job, event)
  if override ~= '' then set_field('edit', job, override) end
  append_event(job, override_event)
  increment_control_revision(job)
  return 1
end

-- With `expected_revision`, only if neither the job's nor the fleet's control state has changed.
function operations.update_pending_command(job, token, pending_command, expected_revision)
  if not holds_lease('job:' .. job, token) or get_field('slot', job) == '' then return 0 end
  local revision = math.max(get_control_revision(job), get_control_revision(FLEET))
  if expected_revision ~= '' and revision ~= tonumber(expected_revision) then return 0 end
  set_field('slot', job, pending_command)
  return 1
end

function operations.complete_command(
    job, token, kind, outcome, previous_allocation, max_failures, pause, pause_event)
  if not holds_lease('job:' .. job, token) or call('HDEL', 'slot', job) == 0 then return 0 end
  set_field('outcome', job, outcome)
  if previous_allocation ~= '' then set_field('previous', job, previous_allocation) end
  append_event(job, outcome)
  increment_control_revision(job)
  if kind == 'applied' then
    call('DEL', 'failures')
  elseif kind == 'failed' then
    call('SADD', 'failures', job)
    if call('SCARD', 'failures') >= tonumber(max_failures) and get_field('pause', FLEET) == '' then
      pause_fleet(pause, pause_event)
    end
  end
  return 1
end

function operations.append_event(job, event)
  append_event(job, event)
end

function operations.remove_from_outbox(...)
  for _, event in ipairs({...}) do call('LREM', 'outbox', 1, event) end
end

-- The caller has seen a later revision, so Redis was emptied or restored from an older copy. Its
-- pending commands may have been executed long ago. Deleting the epoch rejects all claims, and
-- makes the next poll pause the fleet.
local caller_revision = tonumber(ARGV[2])
if caller_revision > get_store_revision() then
  for _, job in ipairs(call('HKEYS', 'slot')) do call('DEL', 'lease:job:' .. job) end
  call('DEL', 'slot')
  call('HDEL', 'meta', 'epoch', 'after_loss')
  advance_store_revision(caller_revision)
end

local result = operations[ARGV[1]](unpack(ARGV, 3))
return {get_store_revision(), result or false}
